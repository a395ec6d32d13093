"""The repair loop: a model writes code, a session runs it, and the feedback goes back.

A *refinement* is one request's whole pass through that loop: its task, each attempt, and why it
stopped. `refiner` starts and stores refinements, and `loop` drives one. `trials` runs its attempts
in the session. `prompts`, `model` and `replies` write, send and parse its calls to the model. The
package reaches sessions only through the `Service`.
"""
