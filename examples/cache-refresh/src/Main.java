import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import dev.tablecast.Dataset;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeoutException;

/** Serves /listings/ID. A client that sends back the last X-Version it got never goes back in time. */
public final class Main {
  private static final String VERSION = "X-Version";
  private static final Duration PATIENCE = Duration.ofSeconds(2);

  private Main() {}

  public static void main(String[] arguments) throws IOException {
    Listings listings = new Listings(Dataset.open("catalog").watch("products", "categories"));
    URI address = URI.create("http://" + System.getenv().getOrDefault("LISTEN", "127.0.0.1:8080"));
    HttpServer server = HttpServer.create(new InetSocketAddress(address.getHost(), address.getPort()), 0);
    server.createContext("/listings/", exchange -> serve(listings, exchange));
    server.createContext("/misses", exchange -> respond(exchange, 200, listings.misses.toString()));
    server.setExecutor(Executors.newFixedThreadPool(32));
    server.start();
    try {
      listings.follow();
    } catch (InterruptedException | RuntimeException failure) {
      // A pod whose cache has stopped following must not go on answering.
      failure.printStackTrace();
      System.exit(1);
    }
  }

  private static void serve(Listings listings, HttpExchange exchange) throws IOException {
    try {
      long id = Long.parseLong(exchange.getRequestURI().getPath().substring("/listings/".length()));
      String seen = Objects.requireNonNullElse(exchange.getRequestHeaders().getFirst(VERSION), "");
      Listings.Answer answer = listings.get(id, seen, PATIENCE);
      exchange.getResponseHeaders().set(VERSION, answer.version());
      String text = answer.listing().map(Listings.Listing::text).orElse("no such product");
      respond(exchange, answer.listing().isPresent() ? 200 : 404, text);
    } catch (NumberFormatException notAnId) {
      respond(exchange, 400, "a product's id is a number");
    } catch (TimeoutException | InterruptedException behind) {
      respond(exchange, 503, "this pod is behind the client; try another");
    }
  }

  private static void respond(HttpExchange exchange, int status, String text) throws IOException {
    try (exchange) {
      byte[] body = text.getBytes(StandardCharsets.UTF_8);
      exchange.getResponseHeaders().set("Content-Type", "text/plain; charset=utf-8");
      exchange.sendResponseHeaders(status, body.length);
      exchange.getResponseBody().write(body);
    }
  }
}
