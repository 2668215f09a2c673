"""The kinematic likelihood fit of KLFitter."""
