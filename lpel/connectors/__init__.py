"""Growing logs, brokers and video. Each stands on a library that is an extra, and is imported late."""
