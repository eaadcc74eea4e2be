import { execa } from 'execa';

const SCRIPT = `
  openssl req -x509 -days 1 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -subj /CN=ca
  echo "subjectAltName=DNS:$1" >names
  for name in server client; do
    openssl req -newkey rsa:2048 -nodes -keyout $name.key -subj /CN=$name |
      openssl x509 -req -days 1 -CA ca.pem -CAkey ca.key -CAcreateserial -extfile names -out $name.pem
  done`;

/** Makes ca, server and client, each a .pem and a .key, in the folder. */
export const issueCertificates = (folder, serverName) =>
  execa('sh', ['-ec', SCRIPT, 'sh', serverName], { cwd: folder, env: { LD_LIBRARY_PATH: undefined } });
