"""Bringing existing logs in."""

from cenotaph.importers.run import Imported, import_file

__all__ = ["Imported", "import_file"]
