"""Lays a net out as a graph, and cuts that into stages."""
