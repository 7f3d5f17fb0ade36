"""Running a saved ML program where there is no Core ML."""
