"""Runs an emitted file in another process, under limits on time, memory and imports."""

from w2c.sandbox.box import Call, Limits, Program, ProgramError, Sandbox

__all__ = ["Call", "Limits", "Program", "ProgramError", "Sandbox"]
