"""Log to the file system: every bid, in a folder for each day and minute."""

import snet

WRITE = {"partition_by": ["dt", "hm"], "format": "csv"}


@snet.box(drop=["channel", "url"])
def place(dateTime):
    return {"dt": dateTime[:10], "hm": dateTime[11:16]}


net = place
