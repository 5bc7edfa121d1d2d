"""Channel id: from the channel's name, or else from the URL."""

import re

import snet

KNOWN = {"apple": "0", "google": "1", "facebook": "2", "baidu": "3"}
IN_URL = re.compile(r"(?:&|^)channel_id=([^&]*)")


@snet.box
def identify(channel, url):
    if known := KNOWN.get(channel.lower()):
        return {"channel_id": known}
    found = IN_URL.search(url)
    return found and {"channel_id": found[1]}


net = identify >> snet.select("auction", "bidder", "price", "channel", "channel_id")
