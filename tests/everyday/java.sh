#!/bin/bash
# javac, jar and the JVM: threads, sockets, files, children and cryptography.
set -euo pipefail

cat >Main.java <<'END'
import java.net.*;
import java.nio.channels.FileChannel;
import java.nio.file.*;
import java.security.*;
import java.util.stream.LongStream;

public class Main {
    public static void main(String[] args) throws Exception {
        System.out.println(LongStream.rangeClosed(1, 100000).parallel().sum());
        try (var server = new ServerSocket(0, 1, InetAddress.getByName("localhost"));
             var client = new Socket(server.getInetAddress(), server.getLocalPort())) {
            client.getOutputStream().write(42);
            System.out.println(server.accept().getInputStream().read());
        }
        Path file = Files.writeString(Path.of("grüße"), "mapped");
        try (var channel = FileChannel.open(file, StandardOpenOption.READ, StandardOpenOption.WRITE)) {
            System.out.println(channel.lock().isValid() + " " + channel.map(FileChannel.MapMode.READ_ONLY, 0, 6).get());
        }
        new ProcessBuilder("grep", "-l", "mapped", file.toString()).inheritIO().start().waitFor();
        System.out.println(MessageDigest.getInstance("SHA-256").digest(new SecureRandom().generateSeed(8)).length);
        System.out.println(javax.net.ssl.SSLContext.getDefault().getProtocol());
    }
}
END
javac -encoding UTF-8 Main.java
jar cfe main.jar Main Main.class
java -jar main.jar
