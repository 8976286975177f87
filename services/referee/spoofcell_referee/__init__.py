"""The referee: runs scenarios through both services, scores them and writes the report."""
