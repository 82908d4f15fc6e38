"""`tune=true`: fits the rules' weights, so that the model with its heads replaced predicts as before.

The search makes each program resemble its head. But an error matters only by what it does to the prediction, and that
depends on the values that the head reads and on the errors of the other programs.
"""
