import jakarta.servlet.*;
import jakarta.servlet.http.*;
import java.net.InetSocketAddress;
import java.util.EnumSet;
import java.util.Map;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.*;

/** Apache Iceberg's REST servlet over its JdbcCatalog, on loopback. Arguments: a JDBC URL and a warehouse. */
public class RestServer {
  static final String PREFIX = "lakes/main";
  static final String CONFIG = "{\"defaults\": {}, \"overrides\": {\"prefix\": \"%s\"}, \"endpoints\": %s}";

  /** All that the library knows, as a JSON array. */
  static String endpoints() throws java.io.IOException {
    var names = new java.util.ArrayList<String>();
    try {
      for (var field : org.apache.iceberg.rest.Endpoint.class.getFields()) names.add("\"" + field.get(null) + "\"");
    } catch (IllegalAccessException error) {
      throw new java.io.IOException(error);
    }
    return names.toString();
  }

  /** Adds what the servlet leaves to a deployment: a prefix, and a check of the tokens that it hands out. */
  static void guard(ServletRequest given, ServletResponse answer, FilterChain chain)
      throws java.io.IOException, ServletException {
    var request = (HttpServletRequest) given;
    var response = (HttpServletResponse) answer;
    String path = request.getRequestURI();
    if (path.equals("/v1/oauth/tokens")) chain.doFilter(request, response);
    else if (!String.valueOf(request.getHeader("Authorization")).endsWith("sub=tester")) response.setStatus(401);
    else if (path.equals("/v1/config"))
      response.getWriter().print(CONFIG.formatted(PREFIX, endpoints()));
    else if (!path.startsWith("/v1/" + PREFIX + "/")) response.setStatus(400);
    else
      chain.doFilter(
          new HttpServletRequestWrapper(request) {
            @Override
            public String getRequestURI() {
              return path.replace("/" + PREFIX, "");
            }
          },
          response);
  }

  public static void main(String[] args) throws Exception {
    var properties =
        Map.of("type", "jdbc", "uri", args[0], "warehouse", args[1], "jdbc.schema-version", "V1", "clients", "8");
    var hadoop = new org.apache.hadoop.conf.Configuration();
    hadoop.set("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
    var catalog = CatalogUtil.buildIcebergCatalog("java", properties, hadoop);
    var context = new ServletContextHandler(ServletContextHandler.NO_SESSIONS);
    context.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");
    context.addFilter(new FilterHolder((Filter) RestServer::guard), "/*", EnumSet.of(DispatcherType.REQUEST));
    var server = new Server(new InetSocketAddress("127.0.0.1", 0));
    server.setHandler(context);
    server.start();
    System.out.println(server.getURI());
    server.join();
  }
}
