"""The one reader of tables. An adapter describes its tables by a `Schema`, and gets a `Table`."""
