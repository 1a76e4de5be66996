agents:
  clerk:
    instructions: Answer from the handbook and the shop's records.
    tools:
      - files: .
      - mcp: python shop_server.py
      - mcp:
          url: https://example.org/mcp
          api_key_env: TICKETS_TOKEN
          allow: [search_tickets, close_ticket]
          sensitive: [close_ticket]
