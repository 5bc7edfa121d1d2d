"""URL directories: the first three of each bid."""

import snet


@snet.box(drop=["url", "dateTime", "extra"])
def directories(url):
    return dict(zip(("dir1", "dir2", "dir3"), url.split("/")[3:], strict=False))


net = directories
