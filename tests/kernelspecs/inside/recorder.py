"""Stands in for jupyter_kernel_test's validator, whose native dependency the image lacks.

It keeps each call, and the test then makes them all on the real validator.
"""

calls = []


def validate_message(msg, msg_type=None, parent_id=None):
    calls.append([msg, msg_type, parent_id])
