"""How a source and its expressions are declared in the YAML file."""
