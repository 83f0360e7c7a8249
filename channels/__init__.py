"""Further ways to reach a chat agent: the Web channel, ACP editors and webhooks."""

from agentsrt.channels.acp.channel import AcpChannel
from agentsrt.channels.base import Channel
from agentsrt.channels.declaration import Channels
from agentsrt.channels.gateway import Gateway
from agentsrt.channels.identity import Participant
from agentsrt.channels.web.channel import WebChannel
from agentsrt.channels.webhooks.channel import WebhookChannel

__all__ = [
    "AcpChannel",
    "Channel",
    "Channels",
    "Gateway",
    "Participant",
    "WebChannel",
    "WebhookChannel",
]
