"""Object storage that speaks S3, through Arrow's file system."""
