"""What trainers share: run folders, logs and progress."""
