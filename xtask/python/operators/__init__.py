"""Random TFLite models of one operator, with the results of TFLite Micro."""
