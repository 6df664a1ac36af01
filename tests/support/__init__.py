"""What the tests share: invented news, tiny models, and running services."""
