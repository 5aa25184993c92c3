# Nothing here is visible to Python; staging.pxd has the interface.
