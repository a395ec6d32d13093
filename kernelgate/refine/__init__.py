"""The repair loop: a model writes code, a session runs it, and the feedback goes back.

`refiner` starts and stores loops, `loop` is one of them, `trials` is its use of the session, and
`model`, `prompts` and `replies` are its talk with the model. It knows sessions only as a `Service`.
"""
