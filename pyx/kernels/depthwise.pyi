# Nothing here is visible to Python; depthwise.pxd has the interface.
