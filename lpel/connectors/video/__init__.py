"""Video files, cameras and streams, with PyAV."""
