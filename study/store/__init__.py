"""The Zarr store: the only code that knows its layout. `reading` opens one and `writing` adds to it."""
