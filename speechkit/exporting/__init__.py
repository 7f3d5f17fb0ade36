"""Writing Core ML bundles."""
