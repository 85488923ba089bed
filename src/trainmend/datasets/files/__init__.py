"""Files as people save them: folders, encodings, tables and large JSON. Nothing here knows a format."""
