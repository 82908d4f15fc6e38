"""What every command shares: run directories, settings, progress, seeds, devices and user errors.

A *job* is one execution of a command. The *run* is what it leaves in its directory, and a later job may resume it.
"""
