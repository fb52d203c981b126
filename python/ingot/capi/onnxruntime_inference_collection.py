from ingot import *  # noqa: F403
from ingot import InferenceSession

Session = InferenceSession
