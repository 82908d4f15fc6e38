"""Runs an emitted file in another process, under limits on time, memory and imports."""

from w2c.sandbox.box import Limits, LoadedProgram, ProgramError, Request, Sandbox
from w2c.sandbox.trust import stored_code

__all__ = ["Limits", "LoadedProgram", "ProgramError", "Request", "Sandbox", "stored_code"]
