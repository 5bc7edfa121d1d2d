"""URL directories: the first three of each bid."""

import snet


@snet.box(drop=["url", "dateTime", "extra"])
def directories(url):
    parts = url.split("/", 6)
    return {"dir1": parts[3], "dir2": parts[4], "dir3": parts[5]}


net = directories
