"""Pure functions of counts. Classes lie on the last axis; leading axes (resamples, thresholds) broadcast."""
