from tests.support.web import listening, page

__all__ = ["listening", "page"]
