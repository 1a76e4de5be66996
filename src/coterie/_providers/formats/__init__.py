"""The wire formats: each writes a request for one API and reads its reply."""
