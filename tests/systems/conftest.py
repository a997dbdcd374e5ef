from tests.support.chat_server import server

__all__ = ["server"]
