"""What every command shares: run directories, settings, progress, seeds, devices and user errors.

A *job* is one call of a command, which starts a run or resumes it.
"""
