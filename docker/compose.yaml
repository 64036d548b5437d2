# DATA=/folder/with/coco KBGN_USER=$(id -u):$(id -g) docker compose -f docker/compose.yaml run --rm extract
x-kbgn: &kbgn
  image: kbgn
  build: { context: .., dockerfile: docker/Dockerfile }
  user: ${KBGN_USER:-1000:1000}
  init: true
  volumes:
    - ${DATA:?Set DATA to the folder that holds the images}:/data
    - cache:/cache

services:
  scheduler:
    <<: *kbgn
    command: scheduler --host scheduler --tls /cache/tls
    healthcheck:
      test: [CMD, test, -f, /cache/tls/certificate.pem]
      interval: 2s
      retries: 30

  worker:
    <<: *kbgn
    command: worker scheduler:8786 --tls /cache/tls
    shm_size: 8g
    restart: unless-stopped
    depends_on:
      scheduler: { condition: service_healthy }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  extract:
    <<: *kbgn
    profiles: [run]
    command: extract --images coco --out features --scheduler scheduler:8786 --tls /cache/tls
    depends_on: [worker]

volumes:
  cache:
