services:
  oracle:
    build: .
    # Open to the containers of this project, and through the port below to this machine alone.
    command: [serve, --listen, "0.0.0.0:50051", --allow-unauthenticated]
    ports: ["127.0.0.1:50051:50051"]
    init: true
    restart: unless-stopped
    environment: [ANTHROPIC_API_KEY, OPENAI_API_KEY]
    volumes:
      # Whoever has this socket controls the machine. Trials never get it.
      - /var/run/docker.sock:/var/run/docker.sock
      - data:/data

volumes:
  data:
