"""The bundled apps. They use the public API alone, so each can be copied as it is."""
