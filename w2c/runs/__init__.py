"""What every command shares: run directories, settings, progress, seeds, devices and user errors."""
