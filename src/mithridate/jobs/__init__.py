"""Settings, jobs, the workers that run them and the result folder. It knows neither domain."""
