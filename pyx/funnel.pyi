# Nothing here is visible to Python; funnel.pxd has the interface.
