"""Internal. From a YAML file to frozen cases."""
