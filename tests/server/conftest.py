from tests.support.web import listening

__all__ = ["listening"]
