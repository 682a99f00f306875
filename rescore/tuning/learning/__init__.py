"""What references teach: corrections, a discriminative LM, and a model of their own text."""
