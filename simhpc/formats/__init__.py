"""Other tools' files: a package for each family of formats, and a module for each format."""
