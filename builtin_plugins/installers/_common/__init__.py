"""What the installers share."""
