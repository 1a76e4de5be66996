"""What the server and the viewer share: the check on each request, and listening on a port."""
