"""The pydantic models that cross the service interface and the wire. All of them serialise.

A public model's docstring and its fields' descriptions appear in the OpenAPI document.
"""
