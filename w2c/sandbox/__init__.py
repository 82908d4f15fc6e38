"""Runs an emitted file in another process, under limits on time, memory and imports."""

from w2c.sandbox.box import Call, Limits, Program, ProgramError, Sandbox
from w2c.sandbox.trust import stored_code

__all__ = ["Call", "Limits", "Program", "ProgramError", "Sandbox", "stored_code"]
