"""Jobs, their store and their executors. Knows neither domain and imports no JAX."""
