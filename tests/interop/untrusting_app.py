"""The conformance fixtures in an app that does not trust its clients."""

import conformance_app as fixtures

from agentsrt import App


class Chat(fixtures.Chat):
    def should_connection_be_readonly(self, connection, request):
        return "readonly" in request.query_params


fixtures.CLASSES["Chat"] = Chat
app = App(*fixtures.CLASSES.values(), routes=fixtures.ROUTES, trust_clients=False)
